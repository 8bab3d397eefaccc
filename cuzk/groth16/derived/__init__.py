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
"""
