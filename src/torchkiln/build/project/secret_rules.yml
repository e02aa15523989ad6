# Kingfisher's own rules know the tokens of several hundred services by their form. These add
# secrets that only the name beside them gives away. secrets.py then asks that the value looks random.
rules:
  - id: torchkiln.wandb
    name: Weights & Biases key
    pattern: '(?i)wandb[^\n]{0,40}key[^\n\w]{1,8}([0-9a-f]{40})\b'
    confidence: medium
  - id: torchkiln.quoted
    name: password or key
    pattern: '(?i)(?:password|passwd|secret|(?:api|access|secret|auth)[_-]?key|(?:api|access|auth|hub|hf|bot)[_-]?token|\btoken)\\?["'']?[ \t]*[:=][ \t]*\\?["'']([a-z0-9+/_.!@#%^&*-]{12,200}={0,2})["''\\]'
    confidence: medium
  - id: torchkiln.unquoted
    name: password or key
    pattern: '(?i)(?:password|passwd|secret|(?:api|access|secret|auth)[_-]?key|(?:api|access|auth|hub|hf|bot)[_-]?token|\btoken)[ \t]*[:=][ \t]*([a-z0-9+/_!@%^&*-]{12,200}={0,2})(?:\s|$)'
    confidence: medium
