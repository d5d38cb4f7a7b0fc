"""The safety case of Bagheri et al. (arXiv 2211.15413), with every leaf decided by a run.

`sources` gathers and hashes what the case is about. `controller`, `development` and `deployment`
each list their leaves, whose results are kept as `evidence`. `argument` hangs the leaves in Goal
Structuring Notation, and `page` draws that with `diagram` and `plots`.
"""
