#include "textflag.h"

#define SYS_write 1
#define SYS_futex 202
#define FUTEX_WAIT_PRIVATE 128
#define SIGSEGV 11

// void onFault(int signal, siginfo_t *info, void *context), called by the kernel.
TEXT onFault<>(SB), NOSPLIT|NOFRAME, $0
	MOVQ 16(SI), AX
	SUBQ ·spaceStart(SB), AX
	CMPQ AX, ·spaceSize(SB)
	JCS  ours
	MOVQ ·previous(SB), AX
	JMP  AX

ours:
	// The end of a siginfo is unused, and so can hold the message.
	MOVQ SI, R8
	MOVQ R8, 120(R8)
	MOVQ ·faultPipe(SB), DI
	LEAQ 120(R8), SI
	MOVL $8, DX
	MOVL $SYS_write, AX
	SYSCALL

wait:
	MOVQ R8, DI
	MOVL $FUTEX_WAIT_PRIVATE, SI
	MOVL $SIGSEGV, DX
	XORL R10, R10
	MOVL $SYS_futex, AX
	SYSCALL
	CMPL (R8), $0
	JNE  wait
	RET

DATA ·handler(SB)/8, $onFault<>(SB)
GLOBL ·handler(SB), NOPTR, $8
