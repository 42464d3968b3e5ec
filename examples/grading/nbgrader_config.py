c = get_config()  # noqa: F821 - nbgrader provides it
c.CourseDirectory.course_id = "cuda"
c.ClearSolutions.code_stub = {"python": "// YOUR CODE HERE"}  # the solution's cell holds C++
