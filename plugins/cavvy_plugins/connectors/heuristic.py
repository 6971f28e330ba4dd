"""A user's function as a policy."""

from cavvy.contracts import Connector, PolicySource


class Heuristics(Connector):
    """`heuristic:file.py:function` names a policy `(state, observation) -> (state, action)`."""

    def policy(self, name: str) -> PolicySource:
        return PolicySource("heuristic", {"function": name})
