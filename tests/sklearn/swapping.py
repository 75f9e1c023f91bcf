"""A plugin for pytest that puts our classes in the place of scikit-learn's, for its own tests."""

from sklearn import neighbors

import knn.sklearn as ours

for name in ours.__all__:
    setattr(neighbors, name, getattr(ours, name))
