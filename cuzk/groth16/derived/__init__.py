"""Derived keys: other lists for a key's H and L, under which the same proof takes less work.

Let θ = X·d/dX, and n be the domain's size. Applying θ to a·b - c = h·(X^n - 1) gives h on the
domain itself: n·h = a·θb + b·θa - θc. For any shift (α[i], β[i]) of each row, with H's last point
at infinity, and with the transpose of θ acting on lists of points,

    G[i] = n⁻² Σ ω^(-ik)·H[k]
    L′ = L + Aᵀ·θᵀ(β∘G) + Bᵀ·θᵀ(α∘G) - Cᵀ·θᵀ(G)       for every wire; an input's L is infinity

turn the prover's Σ h·H + Σ z·L into Σ ((a - α)·θb + (b - β)·θa)·G + Σ z·L′, if z satisfies the
circuit. That is four transforms in place of six, no c, and no term where (a, b) = (α, β).

The shifts are the rows' values under one reference witness, which need not satisfy anything. The
more rows it shares with the witnesses that are proved, the fewer terms there are. A key may also
fold its lists of wires' points, as cuzk.groth16.fold describes.

A seal's reference witness is an empty sector's. About 30% of SHA-256's rows agree with any other
witness's by chance. All nodes of a level of an empty sector's data tree are equal, so two empty
sectors also share the rows that hash its paths. These are the millions of terms in a partition at
32 GiB, for the seals as counted on `cuzk sample --seed 1`:

                             list    plain   derived
    PoRep, with data         h       134.2    90.5
    PoRep, empty             h       134.2    73.6
    Snap                     h       134.2    56.1, or 0.9 if all its new data is zero
    WindowPoSt               h       134.2   125.3
                             l       126.9    90.2
                             a        96.2    62.2
                             b_g2     91.9    84.0
"""
