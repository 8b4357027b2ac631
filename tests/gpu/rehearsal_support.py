def verdict(results, id):
    """A check's status and cause. An exception is no verdict."""
    assert "Traceback" not in (results[id].log or "")
    return results[id].status, results[id].cause
