//go:build go1.26 && !go1.27

#include "go_asm.h"
#include "textflag.h"

TEXT ·tick(SB), NOSPLIT, $0-0
	MOVQ (TLS), AX
	MOVQ const_offsetGM(AX), AX
	MOVQ const_offsetMP(AX), AX
	INCL const_offsetPSchedtick(AX)
	RET

TEXT ·peekTick(SB), NOSPLIT, $0-12
	MOVQ $0, processor+0(FP)
	MOVL $0, schedtick+8(FP)
	MOVQ (TLS), AX
	MOVQ const_offsetGM(AX), BX
	CMPQ const_offsetMCurg(BX), AX
	JNE  done
	MOVQ const_offsetMP(BX), CX
	CMPQ const_offsetPM(CX), BX
	JNE  done
	MOVL const_offsetPSchedtick(CX), DX
	MOVQ CX, processor+0(FP)
	MOVL DX, schedtick+8(FP)

done:
	RET
