"""Lloyd's algorithm, step by step: the ages of 19 visitors in two groups."""

import daskkm

ages = [15, 15, 16, 19, 19, 20, 20, 21, 22, 28, 35, 40, 41, 42, 43, 44, 60, 61, 65]


def show(event):
    older, younger = event.centers[:, 0]
    print(f"{event.iteration:9}  {older:6.2f}  {younger:7.2f}  {event.inertia:8.3f}")


print("iteration   older  younger   inertia")
model = daskkm.KMeans(2, init=[[22], [16]], tol=0, callback=show, progress=False)
labels = model.fit_predict([[age] for age in ages])

print(f"\nNo label changed in iteration {model.n_iter_}.")
for cluster, name in enumerate(["older", "younger"]):
    print(f"{name}:", *(age for age, label in zip(ages, labels, strict=True) if label == cluster))
