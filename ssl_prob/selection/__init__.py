"""Which rows to label next.

`strategies` is the table behind `sp.select`. The Fisher criterion reads a program through a `space`, keeps A⁻¹ in
the `primal` or the `dual`, and is minimised greedily over batches, or by `resampling` over distributions.
"""
