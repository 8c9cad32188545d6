"""Two agents, of which the first spends, reaches its limit and hands its task to the second."""

SPENDERS = {"first": 0.4, "second": 0.05}
HAND_OFF = {"explore": 0, "strategy": "quality", "skills": {"work": {"hand_off": True}}}


def spenders(agent):
    first = f'cost({SPENDERS["first"]}); fail(-32603, "You\'ve hit your usage limit")'
    second = f"cost({SPENDERS['second']}); exec(prompt)"
    return {
        "first": agent.settings({"ON_PROMPT": first}, quality=1),
        "second": agent.settings({"ON_PROMPT": second}, quality=0),
    }
