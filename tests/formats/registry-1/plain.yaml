description: A plain recipe, beside the published ones. The model is made up.
model: acme/small
method: ngram
n: 3
engine: cpu
dataset: edits
