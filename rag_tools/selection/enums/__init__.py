"""Narrows large enums to the values that a conversation needs.

- `narrowing` decides which enums of a tool to narrow, and builds the schema that the model sees.
- `schema_enums` finds the enums in a JSON Schema, and rewrites them.
- `value_ranking` ranks the values of one enum by lexical and dense scores.
- `value_aliases` lists the texts by which a user may refer to a value.
"""
