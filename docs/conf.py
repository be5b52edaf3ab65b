"""Builds the manual: `sphinx-build -W -c docs . build/site`, from the repository's root.

The root is the source folder, so that a relative link is the same here and on a git host.
"""

from ssdl_ppl import __version__

project = "ssdl_ppl"
copyright = "The ssdl_ppl developers"
release = __version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.mathjax",
    "sphinx.ext.napoleon",
    "sphinx-mathjax-offline",
]
root_doc = "docs/index"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "notebooks/*.ipynb"]
exclude_patterns = [".*", "build"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"  # The notebooks are committed with their outputs.
nb_merge_streams = True

default_role = "py:obj"  # A name in a docstring's backticks becomes a link, or else plain code.
add_module_names = False
autodoc_typehints = "none"  # The docstrings give the types, with their shapes.
autosummary_generate = False
napoleon_custom_sections = [("Attributes", "params_style")]  # Several names may share an entry.
napoleon_google_docstring = False
napoleon_use_rtype = False
python_maximum_signature_line_length = 100
strip_signature_backslash = True  # Without it, a fitted attribute loses its last underscore.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"ssdl_ppl {release}"
html_static_path = ["site/manual.css"]
html_css_files = ["manual.css"]
html_extra_path = ["site/index.html"]
html_copy_source = False
