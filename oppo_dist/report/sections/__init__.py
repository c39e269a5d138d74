"""The sections of a report's page.

A section is made by functions that take the `Results` and yield plots, tables, warnings and data files.
`build.SECTIONS` lists them in the page's order, and says which are given the policies and which the searches.
"""
