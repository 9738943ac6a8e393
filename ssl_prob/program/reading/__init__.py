"""From a function to a `Program`: its sites, what depends on what, and how its latents are removed."""
