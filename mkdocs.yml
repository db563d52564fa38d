# Build with `mkdocs build --strict`, or read with `mkdocs serve`.
site_name: bayes-oasm
site_description: Frequentist and Bayesian exploration for adaptive submodular maximisation
use_directory_urls: false  # so that the pages also open as plain files
exclude_docs: |
  /tools/
hooks: [docs/tools/hooks.py]
watch: [README.md]

# The hook makes index.md from the README, and a page from each notebook.
nav:
  - Home: index.md
  - Guide:
      - guide/comparing.md
      - guide/data.md
      - guide/skips.md
      - guide/logs.md
      - guide/agents.md
      - guide/studies.md
      - guide/extending.md
      - Notebooks:
          - notebooks/compare-exploration.md
          - notebooks/inspect-a-posterior.md
          - notebooks/invent-an-index.md
          - notebooks/from-a-log-to-a-policy.md
          - notebooks/real-users.md
  - Method:
      - method/algorithms.md
      - method/models.md
      - method/calibration.md
  - Findings:
      - findings/paper.md
      - findings/policies.md
      - findings/intervals.md
      - findings/speed.md
  - Reference:
      - reference/api.md
      - reference/cli.md
      - reference/development.md
      - changelog.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # which would come from another site
  navigation_depth: 3
extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The same anchors as on GitHub.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
