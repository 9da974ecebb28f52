package cl

// Property names and flags, with the values of the Khronos headers.
const (
	PlatformName = 0x0902

	DeviceTypeCPU = 1 << 1
	DeviceTypeGPU = 1 << 2
	DeviceTypeAll = 0xFFFFFFFF

	DeviceType             = 0x1000
	DeviceVendorID         = 0x1001
	DeviceComputeUnits     = 0x1002
	DeviceMaxWorkGroupSize = 0x1004
	DeviceMaxWorkItemSizes = 0x1005
	DeviceClock            = 0x100C
	DeviceMaxAlloc         = 0x1010
	DeviceImage2DWidth     = 0x1011
	DeviceImage2DHeight    = 0x1012
	DeviceImage3DWidth     = 0x1013
	DeviceImage3DHeight    = 0x1014
	DeviceImage3DDepth     = 0x1015
	DeviceImageSupport     = 0x1016
	DeviceMaxParameterSize = 0x1017
	DeviceBaseAlign        = 0x1019
	DeviceCacheSize        = 0x101E
	DeviceGlobalMemory     = 0x101F
	DeviceConstantSize     = 0x1020
	DeviceLocalMemory      = 0x1023
	DeviceAvailable        = 0x1027
	DeviceQueueProperties  = 0x102A
	DeviceName             = 0x102B
	DeviceVendor           = 0x102C
	DriverVersion          = 0x102D
	DeviceVersion          = 0x102F
	DeviceExtensions       = 0x1030
	DeviceUnifiedMemory    = 0x1035
	DevicePCIBusNV         = 0x4008
	DevicePCISlotNV        = 0x4009
	DevicePCIDomainNV      = 0x400A
	DeviceTopologyAMD      = 0x4037
	DevicePCIBusInfo       = 0x410F

	ContextPlatform = 0x1084

	QueueOutOfOrder   = 1 << 0
	QueueProfiling    = 1 << 1
	QueueProperties   = 0x1093
	QueuePriority     = 0x1096
	QueuePriorityHigh = 1 << 0
	QueuePriorityLow  = 1 << 2

	MemReadWrite    = 1 << 0
	MemWriteOnly    = 1 << 1
	MemReadOnly     = 1 << 2
	MemUseHostPtr   = 1 << 3
	MemAllocHostPtr = 1 << 4
	MapReadWrite    = 1<<0 | 1<<1
	BufferRegion    = 0x1220

	ChannelR      = 0x10B0
	ChannelRG     = 0x10B2
	ChannelRGBA   = 0x10B5
	Image2D       = 0x10F1
	Image3D       = 0x10F2
	AddressNone   = 0x1130
	FilterNearest = 0x1140

	ProgramBinarySizes = 0x1165
	ProgramBinaries    = 0x1166
	ProgramKernelNames = 0x1168
	ProgramBuildLog    = 0x1183

	KernelNumArgs           = 0x1191
	ArgAddress              = 0x1196
	ArgAccess               = 0x1197
	ArgTypeName             = 0x1198
	ArgTypeQualifier        = 0x1199
	ArgName                 = 0x119A
	ArgAddressGlobal        = 0x119B
	ArgAccessReadOnly       = 0x11A0
	ArgAccessWriteOnly      = 0x11A1
	ArgTypeConst            = 1 << 0
	KernelWorkGroupSize     = 0x11B0
	KernelRequiredSize      = 0x11B1
	KernelLocalMemory       = 0x11B2
	KernelPreferredMultiple = 0x11B3

	EventStatus        = 0x11D3
	ProfilingQueued    = 0x1280
	ProfilingSubmitted = 0x1281
	ProfilingStarted   = 0x1282
	ProfilingEnded     = 0x1283
)
