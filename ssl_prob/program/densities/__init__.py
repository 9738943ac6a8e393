"""The ways to compute log p(x, state): the three paths, and the integrals over a row's inner latents."""
