"""What CUDA promises about the order of work in streams and on the host, and the mistakes that count on more.

Our engines often run work in the order in which it is given, which hides such mistakes. So they are found from the
calls alone: `happens_before` is the relation, and `order` builds it from the calls and hands each of the `operations`
to the checks in the other files.
"""
