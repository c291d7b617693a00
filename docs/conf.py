"""Sphinx's settings. The pages are Markdown, so that they also read well in the repository."""

import farm

project = "farm"
release = farm.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx_click"]
myst_heading_anchors = 3
default_role = "code"
smartquotes = False  # They would turn the dashes of a flag into one.
autodoc_member_order = "bysource"
html_theme = "furo"
html_title = f"farm {release}"
html_show_copyright = False
