"""The names of the files in a study's folder."""

RESULTS, EPISODES, PLOT, REPORT, JOURNAL = "results.json", "episodes.csv", "returns.png", "report.html", "study.db"
MARGINS, FILM, TRAINING_SHIFTS = "margins.png", "failure.gif", "train.yaml"
FITTED, RANGES, MODEL, BOUNDS = "fitted.yaml", "shifts.yaml", "model.xml", "vary.yaml"
