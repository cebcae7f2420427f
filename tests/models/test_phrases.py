import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

from trueup.models.phrases import Phrases

TEXTS = ["Win a prize!", "win a game", "a game, a prize"]


def test_phrases_are_tf_idf_of_words_and_pairs():
    new = [*TEXTS, "WIN a prize prize", "unseen", ""]
    theirs = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True, token_pattern=r"\w+")
    expected = theirs.fit(TEXTS).transform(new)
    ours = Phrases.fit(TEXTS).encode(new) / 1.5
    assert np.allclose((ours @ ours.T).toarray(), (expected @ expected.T).toarray(), atol=1e-6)


def test_the_hashes_that_saved_models_hold_do_not_change():
    recorded = [1131697, 1231238, 1953071, 2266479, 2451890, 2474777, 3892009]
    assert Phrases.fit(TEXTS).buckets.tolist() == recorded
