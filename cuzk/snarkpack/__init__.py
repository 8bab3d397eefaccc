"""SnarkPack (Gailly, Maller and Nitulescu, 2021), in the second version that Filecoin takes.

G1 and G2 are written additively and GT multiplicatively. ⟨P, Q⟩ is the product of e(P[i], Q[i]).
"""
