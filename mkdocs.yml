site_name: planstream
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences
plugins:
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters:
              - "!^_"
              # What the layers call on each other
              - "!^(acquire|take_if_free|release|pause|paused_for|connect|entries)$"
              - "!^(contract|check|refusal|resource_of|bind|accept|raise_if_fatal|define_in|may_be_untrusted|conversation|as_sent|respond|add|fail|find|learn|forget)$"
nav:
  - index.md
  - tutorial.md
  - agents.md
  - results.md
  - chat.md
  - silence.md
  - front-ends.md
  - tools.md
  - hooks.md
  - models.md
  - migrating.md
  - language.md
  - tracing.md
  - reuse.md
  - durability.md
  - untrusted.md
  - strategies.md
  - search.md
  - mcp.md
  - openapi.md
  - compare.md
  - cli.md
  - api.md
  - benchmarks.md
  - architecture.md
