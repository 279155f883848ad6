description: A sample of the registry format. The model, its commit and the figure are made up.
model: acme/small@aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
method: ngram
n: 3
engine: cpu
serve: {chat_template: ./chat.jinja}
dataset: ./tickets.txt
expect:
  - {n: 3, speedup: 1.5, source: made up}
