site_name: ssl_prob
site_description: Probabilistic models for many rows and few labels
use_directory_urls: false # so that the site also opens from a folder
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: readthedocs
extra_css: [site.css]

markdown_extensions:
  - toc:
      permalink: true

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorials:
      - Label a spreadsheet: tutorials/spreadsheet.md
      - Write a model: tutorials/own-model.md
      - tutorials/topic.md
      - Check a language model: tutorials/check-a-model.md
      - Plan a study: tutorials/study.md
  - Guides:
      - guides/labeling.md
      - guides/browser.md
      - guides/export.md
      - guides/loop.md
      - Estimates: guides/estimates.md
      - guides/auto.md
      - guides/encoders.md
      - guides/tags.md
      - guides/numbers.md
      - Guesses: guides/guesses.md
      - guides/built-in-models.md
      - guides/writing-models.md
      - guides/named-data.md
      - guides/latents.md
      - guides/random-effects.md
      - guides/sequences.md
      - guides/neural.md
      - guides/fitting.md
      - guides/weights.md
      - guides/partial-labels.md
      - guides/missing-labels.md
      - guides/standard-errors.md
      - guides/posteriors.md
      - guides/verdict.md
      - guides/stopping.md
      - guides/information.md
      - guides/jax.md
      - guides/selection.md
      - guides/saving.md
      - guides/scikit-learn.md
      - guides/scaling.md
      - guides/extending.md
  - Reference:
      - glossary.md
      - api.md
      - reference/command-line.md
      - reference/work-folder.md
      - reference/tables.md
      - reference/labels.md
      - reference/programs.md
      - reference/mathematics.md
      - architecture.md
      - contributing.md
  - Results:
      - Overview: results/index.md
      - results/auto.md
      - results/encoders.md
      - results/numbers.md
      - results/guesses.md
      - results/verdict.md
      - results/loop.md
      - results/estimates.md
      - results/selection.md
      - results/information.md
      - results/papers.md
      - results/programs.md
      - results/speed.md
      - results/running.md
