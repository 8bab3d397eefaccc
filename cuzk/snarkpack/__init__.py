"""SnarkPack (Gailly, Maller and Nitulescu, 2021), in the second version that Filecoin takes.

G1 and G2 are written additively and GT multiplicatively. ⟨P, Q⟩ is the product of e(P[i], Q[i]).

The prover halves its vectors round by round, and each round takes ten products of pairings. A
device traces each G2 point's 68 lines once, and evaluates them at every G1 point that it is paired
with.

The verifier takes its pairings and points from the independent library. It shares with the prover
only the transcript, the encoding, and products in the target group, which that library lacks.
"""
