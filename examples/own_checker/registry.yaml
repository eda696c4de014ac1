environments:
  my/dates-v0:
    domain: dates
    tasks: {path: tasks.csv}
    verifier: dates:check
    instruction: Reply with only the date.
    examples:
      - {prompt: Write 9 May 1987 as YYYY-MM-DD. Reply with only the date., reply: "1987-05-09"}
