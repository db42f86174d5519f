"""What the formats of steps share.

In: `cells` make the `columns` of a `Table`. `interpretation` turns that into `Steps`, by `mapping`,
`boundaries` and `fields`, and `loading` puts those into a buffer.
Out: `export` gives a buffer's columns, with the `manifest` by which they read back exactly.
"""
