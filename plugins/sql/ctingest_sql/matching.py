"""`sql --match`: the rows that match some patterns, found with the search's index."""

import logging

from ctingest.jobs import Job
from ctingest_certificates.patterns.keys import bare_word_hint
from ctingest_certificates.patterns.pattern import Pattern
from ctingest_search.conditions import require, usable_terms
from ctingest_search.query.query import Query
from ctingest_search.query.scanning import ScanFilter, recipe_for_terms
from ctingest_search.searcher import Searcher
from ctingest_search.snapshot import SearchSnapshot
from ctingest_sql.view import Selection, TableView

logger = logging.getLogger("ctingest")


async def open_matching_view(job: Job, patterns: str) -> TableView:
    """The main table's rows that match. It covers the same logs and times as the whole table."""
    job, pattern = job.with_sink(job.main), Pattern(patterns)
    if hint := bare_word_hint(pattern.keys):
        logger.warning("in --match, %s", hint)
    require(job, sorted(pattern.required), "--match")
    query = Query([terms := usable_terms(job, pattern)])
    inputs = recipe_for_terms(job, terms)
    searcher = Searcher(await SearchSnapshot.load(job))
    keys = await searcher.candidate_keys(query)
    searcher.advise(query)
    searched = searcher.snapshot
    selection = Selection(None if keys == searched.stored else keys, ScanFilter(terms, inputs))
    return TableView(job.main, searched.main, searched.stored, (), selection)
