#pragma once
#ifndef PREFETCH
#define PREFETCH 1
#endif
#ifndef SWAP
#define SWAP 1
#endif
#ifndef HOT_G1
#define HOT_G1 Fp
#endif
#ifndef G1_BLOCKS
#define G1_BLOCKS 4
#endif
#ifndef SUM_BLOCKS
#define SUM_BLOCKS (GROUP == 1 ? 4 : 2)
#endif
#ifndef NTT_THREADS
#define NTT_THREADS 256
#endif
