#include "textflag.h"

TEXT ·Pause(SB), NOSPLIT, $0-8
	MOVQ n+0(FP), AX
again:
	PAUSE
	DECQ AX
	JG   again
	RET

TEXT ·Prefetch(SB), NOSPLIT, $0-8
	MOVQ       p+0(FP), AX
	PREFETCHT0 (AX)
	RET

// The processor keeps both orders by itself; the call restrains the compiler.
TEXT ·Fence(SB), NOSPLIT, $0-0
	RET
