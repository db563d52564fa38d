# Build with `mkdocs build --strict`, or read with `mkdocs serve`. The hook makes the navigation.
site_name: bayes-oasm
site_description: Frequentist and Bayesian exploration for adaptive submodular maximisation
use_directory_urls: false  # so that the pages also open as plain files
exclude_docs: |
  /tools/
hooks: [docs/tools/hooks.py]
watch: [README.md]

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
