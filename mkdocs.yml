site_name: planstream
theme:
  name: readthedocs
  highlightjs: false
use_directory_urls: false
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - pymdownx.superfences:
      relaxed_headers: true  # so that ```python plan opens a block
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
  - Reference:
      - reference/agents.md
      - reference/results.md
      - reference/models.md
      - reference/hooks.md
      - reference/cli.md
      - reference/tools.md
      - reference/writes.md
      - reference/values.md
      - reference/mcp.md
      - reference/openapi.md
      - reference/frameworks.md
      - reference/language.md
      - reference/replies.md
      - reference/reuse.md
      - reference/chat.md
      - reference/approval.md
      - reference/stores.md
      - reference/untrusted.md
      - reference/front-ends.md
      - reference/strategies.md
      - reference/search.md
      - reference/own-strategy.md
      - reference/tracing.md
      - reference/compare.md
      - reference/testing.md
      - reference/api.md
  - benchmarks.md
  - architecture.md
