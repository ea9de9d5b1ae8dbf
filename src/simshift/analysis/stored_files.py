"""The names of the files in a study's folder."""

RESULTS, EPISODES, PLOT, REPORT, JOURNAL = "results.json", "episodes.csv", "returns.png", "report.html", "study.db"
