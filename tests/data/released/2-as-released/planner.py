def plan(problem):
    return "Add the two numbers."
