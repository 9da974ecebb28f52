#include "textflag.h"

#define SYS_write 64
#define SYS_futex 98
#define FUTEX_WAIT_PRIVATE 128
#define SIGSEGV 11

// void onFault(int signal, siginfo_t *info, void *context), called by the kernel.
TEXT onFault<>(SB), NOSPLIT|NOFRAME, $0
	// The assembler loads variables through R27, which Go's handler does not count on.
	MOVD 16(R1), R9
	MOVD ·spaceStart(SB), R10
	SUB  R10, R9
	MOVD ·spaceSize(SB), R10
	CMP  R10, R9
	BLO  ours
	MOVD ·previous(SB), R9
	B    (R9)

ours:
	// The end of a siginfo is unused, and so can hold the message.
	MOVD R1, R9
	MOVD R9, 120(R9)
	MOVD ·faultPipe(SB), R0
	ADD  $120, R9, R1
	MOVD $8, R2
	MOVD $SYS_write, R8
	SVC

wait:
	MOVD  R9, R0
	MOVD  $FUTEX_WAIT_PRIVATE, R1
	MOVD  $SIGSEGV, R2
	MOVD  ZR, R3
	MOVD  $SYS_futex, R8
	SVC
	LDARW (R9), R10
	CBNZW R10, wait
	RET

DATA ·handler(SB)/8, $onFault<>(SB)
GLOBL ·handler(SB), NOPTR, $8
