#include "textflag.h"

// Both functions take 32 bytes at a time from rows that are BX apart, into Y0 and up.
// SI is in the first row, DI in the output, CX counts down, and DX is three rows.

#define LOAD4(from, a, b, c, d) \
	VMOVDQU (from), a; \
	VMOVDQU (from)(BX*1), b; \
	VMOVDQU (from)(BX*2), c; \
	VMOVDQU (from)(DX*1), d

#define LOAD8 \
	LEAQ (SI)(BX*4), AX; \
	LOAD4(SI, Y0, Y1, Y2, Y3); \
	LOAD4(AX, Y4, Y5, Y6, Y7)

// ZIP interleaves a and b, each half of 16 bytes by itself. The start is left in a, and the end in b.
#define ZIP(low, high, a, b) \
	high    b, a, Y8; \
	low     b, a, a; \
	VMOVDQA Y8, b

// ZIP4 leaves items of four bytes in a, c, b and d, in that order.
#define ZIP4(a, b, c, d) \
	ZIP(VPUNPCKLBW, VPUNPCKHBW, a, b); \
	ZIP(VPUNPCKLBW, VPUNPCKHBW, c, d); \
	ZIP(VPUNPCKLWD, VPUNPCKHWD, a, c); \
	ZIP(VPUNPCKLWD, VPUNPCKHWD, b, d)

// STORE writes the first halves of a and b at one offset, and their second halves at another.
#define STORE(a, b, first, second) \
	VPERM2I128 $0x20, b, a, Y8; \
	VPERM2I128 $0x31, b, a, Y9; \
	VMOVDQU    Y8, first(DI); \
	VMOVDQU    Y9, second(DI)

#define STORE8(a, b, first, second) \
	ZIP(VPUNPCKLDQ, VPUNPCKHDQ, a, b); \
	STORE(a, b, first, second)

// ZIP8 writes the bytes of Y0 to Y7 in turn.
#define ZIP8 \
	ZIP4(Y0, Y1, Y2, Y3); \
	ZIP4(Y4, Y5, Y6, Y7); \
	STORE8(Y0, Y4, 0, 128); \
	STORE8(Y2, Y6, 32, 160); \
	STORE8(Y1, Y5, 64, 192); \
	STORE8(Y3, Y7, 96, 224)

#define REPEAT(label, written) \
	ADDQ $32, SI; \
	ADDQ $written, DI; \
	SUBQ $32, CX; \
	JNZ  label; \
	VZEROUPPER; \
	RET

// func unshuffleAVX2(dst, src *byte, width, count, rows int)
TEXT ·unshuffleAVX2(SB), NOSPLIT, $0-40
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ width+16(FP), BX
	MOVQ count+24(FP), CX
	LEAQ (BX)(BX*2), DX
	CMPQ rows+32(FP), $4
	JEQ  four
	JGT  eight

two:
	VMOVDQU (SI), Y0
	VMOVDQU (SI)(BX*1), Y1
	ZIP(VPUNPCKLBW, VPUNPCKHBW, Y0, Y1)
	STORE(Y0, Y1, 0, 32)
	REPEAT(two, 64)

four:
	LOAD4(SI, Y0, Y1, Y2, Y3)
	ZIP4(Y0, Y1, Y2, Y3)
	STORE(Y0, Y2, 0, 64)
	STORE(Y1, Y3, 32, 96)
	REPEAT(four, 128)

eight:
	LOAD8
	ZIP8
	REPEAT(eight, 256)

// SWAP exchanges the bits of b under a mask with those of a that lie a distance above them.
#define SWAP(a, b, mask, distance) \
	VPSRLQ $distance, a, Y8; \
	VPXOR  b, Y8, Y8; \
	VPAND  mask, Y8, Y8; \
	VPXOR  Y8, b, b; \
	VPSLLQ $distance, Y8, Y8; \
	VPXOR  Y8, a, a

#define SWAP4(a, b, c, d, e, f, g, h, mask, distance) \
	SWAP(a, b, mask, distance); \
	SWAP(c, d, mask, distance); \
	SWAP(e, f, mask, distance); \
	SWAP(g, h, mask, distance)

#define MASK(value, y) \
	MOVQ         $value, AX; \
	VMOVQ        AX, X8; \
	VPBROADCASTB X8, y

// func joinBitsAVX2(dst, src *byte, width, count int)
TEXT ·joinBitsAVX2(SB), NOSPLIT, $0-32
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ width+16(FP), BX
	MOVQ count+24(FP), CX
	LEAQ (BX)(BX*2), DX
	MASK(0x55, Y10)
	MASK(0x33, Y11)
	MASK(0x0f, Y12)

loop:
	// The bytes at each place of the eight registers are a square of bits, which this transposes.
	LOAD8
	SWAP4(Y0, Y1, Y2, Y3, Y4, Y5, Y6, Y7, Y10, 1)
	SWAP4(Y0, Y2, Y1, Y3, Y4, Y6, Y5, Y7, Y11, 2)
	SWAP4(Y0, Y4, Y1, Y5, Y2, Y6, Y3, Y7, Y12, 4)
	ZIP8
	REPEAT(loop, 256)
