"""Whether a training set is relevant, complete, accurate and balanced (Bagheri et al.).

`people` holds the recordings and `measures` counts what is in them. The `datasheet` has what no
recording says. `requirements` judges both.
"""
