"""All weights of the ranker. `benchmarks/fit_ranking_weights.py` fits them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class RankingWeights:
    """Every weight is positive. The comments name the module and the formula that each group belongs to."""

    # indexed_tool: the weight of a tool's name, relative to its whole definition, in its vector and in its BM25 row.
    name_vector: float = 0.4
    name_bm25: float = 1.5
    # indexed_tool: the same for its examples.
    example_vector: float = 3.5
    example_bm25: float = 0.38

    # tool_index: the BM25 weight of a pair of adjacent terms, relative to one term.
    bigram: float = 0.7
    # tool_index: examples are phrased like queries, so they raise a tool's scores for every query. Up to this fraction
    # of its scores is removed, so that a tool without examples can still rank first.
    example_penalty: float = 0.28
    # tool_index: a tool's nearest example raises its score above this similarity, and lowers it below.
    neutral_example_similarity: float = 0.47

    # tool_scores: each clause and each word has a softmax over the tools, with these coefficients in its logits.
    dense: float = 14.5
    bm25: float = 5.19
    # tool_scores: the weight of a clause that only gives background, where any other clause has 1.
    background_clause: float = 0.2
    # tool_scores: further terms of a tool's final logit.
    length_prior: float = 0.298
    name_mention: float = 8.34
    nearest_example: float = 7.0
    # tool_scores: a query's similarity to a tool is its dense score plus this multiple of its BM25 score.
    similarity_bm25: float = 0.1

    # ranker: P(follow-up) = sigmoid(follow_up_slope * (follow_up_similarity / sqrt(term count) - best similarity)).
    follow_up_similarity: float = 0.6
    follow_up_slope: float = 13.3
    # ranker: the fractions of the history's weight for the end of the assistant's last answer, and for a turn's
    # runner-up tools.
    last_answer: float = 0.3
    rank_smoothing: float = 0.8

    # prerequisites: each required parameter has a softmax over the tools that could supply it, whose logits are
    # `supplier_evidence` times the sum of their features. "No tool" has the logit `supplier_threshold`.
    supplier_evidence: float = 3.4
    supplier_threshold: float = 10.1

    # companions: the fraction of a top tool's score that passes to its suppliers.
    prerequisite: float = 0.1
    # companions: a tool that is used with a top tool gets P(both | top tool) ** co_usage_exponent of its score. This
    # suppresses occasional partners, which would crowd out the tools for the request's other steps.
    co_usage_exponent: float = 3.0
    # companions: a boost cannot displace the best tool of a clause whose logit is above this.
    confident_clause_logit: float = 8.5


DEFAULT_WEIGHTS = RankingWeights()
