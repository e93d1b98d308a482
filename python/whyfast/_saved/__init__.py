"""The `.whyfast` file: an explainer or a glass-box model as plain data, with no pickle.

`container` has the file's layout, `codec` turns objects into JSON and arrays, and `kinds` lists the
classes that a file can hold.
"""
