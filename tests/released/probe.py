"""A plugin with a command for each topic. It shows what the commands of other plugins receive."""

import ctingest

TOPICS = [
    "logs",
    "lists",
    "range",
    "ceiling",
    "storage",
    "thinning",
    "fetching",
    "scaling",
    "checking",
    "merging",
    "following",
    "upkeep",
    "optimizing",
    "proving",
    "listing",
    "searching",
    "reconciling",
    "lag",
    "demo",
]


def report_settings(context):
    return ctingest.Report({name: repr(value) for name, value in context.settings.items()})


@ctingest.hookimpl
def ctingest_commands():
    return [
        ctingest.Command("probe settings", "", report_settings),
        *(ctingest.Command(f"probe {topic}", "", report_settings, (topic,)) for topic in TOPICS),
    ]
