"""Derived keys: other lists for a key's H and L, under which the same proof takes less work.

Let θ = X·d/dX, and n be the domain's size. Applying θ to a·b - c = h·(X^n - 1) gives h on the
domain itself: n·h = a·θb + b·θa - θc. For any shift (α, β), and with H's last point at infinity,

    G[i] = n⁻² Σ ω^(-ik)·H[k]
    K[i] = n⁻² Σ ω^(-ik)·k·H[k]
    L′[j] = L[j] + Σ (α·B + β·A - C)[i, j]·K[i]        for every wire; an input's L is infinity

turn the prover's Σ h·H + Σ z·L into Σ ((a - α)·θb + (b - β)·θa)·G + Σ z·L′, if z satisfies the
circuit. That is four transforms in place of six, no c, and no term where (a, b) = (α, β).
"""
