"use strict";
// Evaluates the form as Theory.predict would. form.py writes the program. Users' text only ever becomes text nodes.
const program = JSON.parse(document.getElementById("program").textContent);
const form = document.getElementById("row");
const fields = [...form.elements];
const result = document.getElementById("result");

// The browser counts times in milliseconds. Rules count a date in days, and the other two in seconds.
const MILLISECONDS_PER_COUNT = { date: 86400000, "datetime-local": 1000, time: 1000 };
const SIGNIFICANT_DIGITS = 4;

// A field as a number, a time's count or a category's code; null if it is missing.
function readValue(field) {
  if (field.value === "") return null;
  if (field.type in MILLISECONDS_PER_COUNT) {
    return Math.floor(field.valueAsNumber / MILLISECONDS_PER_COUNT[field.type]);
  }
  return Number(field.value);
}

function isSatisfied(test, values) {
  if (test.members) {
    const passed = test.members.filter((member) => isSatisfied(member, values));
    return passed.length >= test.count;
  }
  const value = values[test.field];
  if (value === null) return test.missing;
  if (test.codes) return test.codes.includes(value) !== test.negated;
  return (test.low ?? -Infinity) < value && value <= (test.high ?? Infinity);
}

function evaluateLookup(lookup, values) {
  const code = values[lookup.field];
  return code === null ? lookup.missing : (lookup.entries[code] ?? lookup.other);
}

// Adds from left to right, as every engine does, so that all round alike.
function evaluateSum(rule, values) {
  let total = rule.intercept;
  for (const [field, coefficient, fill] of rule.terms) {
    total += coefficient * (values[field] ?? fill);
  }
  for (const lookup of rule.lookups) total += evaluateLookup(lookup, values);
  return total;
}

// What one of a product's terms adds to its logarithm.
function computeLogTerm([field, rate, origin, step], values) {
  return rate * (((values[field] ?? origin) - origin) / step);
}

function evaluateProduct(rule, values) {
  let exponent = 0;
  for (const term of rule.terms) exponent += computeLogTerm(term, values);
  let total = rule.base * Math.exp(Math.min(Math.max(exponent, -rule.maxExponent), rule.maxExponent));
  for (const lookup of rule.lookups) total *= evaluateLookup(lookup, values);
  return total;
}

function evaluateEquation(rule, values) {
  return rule.base ? evaluateProduct(rule, values) : evaluateSum(rule, values);
}

function clipToBounds(rule, number) {
  return Math.min(Math.max(number, rule.low ?? -Infinity), rule.high ?? Infinity);
}

// The unrounded output: a number from an equation, or else the rule's text.
function computeOutput(rule, values) {
  return rule.terms ? clipToBounds(rule, evaluateEquation(rule, values)) : rule.text;
}

// As format_approximate in decimals.py: 0.1235, 12.35, 12,346.
function formatApproximate(number) {
  const size = Math.abs(number);
  if (size >= 1000 && size < 1e12) return Math.round(number).toLocaleString("en");
  return String(Number(number.toPrecision(SIGNIFICANT_DIGITS)));
}

// Warnings

// A warning if the training rows do not support this value, and otherwise "".
function getValueWarning(column, value) {
  if (value === null) return column.hasMissing ? "" : "No training row had a gap here.";
  if (value === column.unseenCode) return "Few or no training rows had this value, so the answer may be wrong.";
  const range = column.range;
  if (!range || (range.low <= value && value <= range.high)) return "";
  const side = value < range.low ? "below" : "above";
  return `This is ${side} the usual range (about ${range.text}), so the answer may be far off.`;
}

// For each field, a note on its value, usually empty. `rule` is the one that fires, if any.
function buildFieldNotes(values, rule) {
  const fills = new Map(rule?.terms?.map(([field, , fill]) => [field, fill]));
  return values.map((value, field) => {
    const isFilled = value === null && fills.has(field);
    const fillNote = isFilled ? `Left blank, so the equation used ${formatApproximate(fills.get(field))} in its place.` : "";
    return `${fillNote} ${getValueWarning(program.columns[field], value)}`.trim();
  });
}

// The result's parts

// A child that is a string becomes text, never markup.
function createElement(tag, ...children) {
  const created = document.createElement(tag);
  created.append(...children);
  return created;
}

function renderWarning(...children) {
  const paragraph = createElement("p", ...children);
  paragraph.className = "form-warning";
  return paragraph;
}

function formatEntry(field) {
  if (field.value === "") return "left blank";
  return field.options ? field.selectedOptions[0].text : field.value.replace("T", " ");
}

function renderCondition(test, values) {
  if (!test.members) {
    return createElement("li", test.text, " ", createElement("small", `(this case: ${formatEntry(fields[test.field])})`));
  }
  const lines = test.members.map((member) => {
    const line = renderCondition(member, values);
    line.prepend(isSatisfied(member, values) ? "Yes: " : "No: ");
    return line;
  });
  return createElement("li", `at least ${test.count} of these:`, createElement("ul", ...lines));
}

function renderConditions(tests, values) {
  return createElement("ul", ...tests.map((test) => renderCondition(test, values)));
}

function renderRuleLink(ruleNumber) {
  const text = `rule ${ruleNumber}`;
  if (!document.getElementById(`rule-${ruleNumber}`)) return text;
  const link = createElement("a", text);
  link.href = `#rule-${ruleNumber}`;
  return link;
}

function renderPrediction(rule, ruleNumber, values) {
  if (rule.defers) return createElement("strong", "Ask the model: ", renderRuleLink(ruleNumber), " gives no answer here.");
  const answer = rule.terms ? formatApproximate(computeOutput(rule, values)) : rule.text;
  return createElement("strong", `${program.target} is ${answer}, by `, renderRuleLink(ruleNumber), ".");
}

// The page's own list of rules says which are weak or untested.
function renderRuleWarning(ruleNumber) {
  const sentence = document.getElementById(`rule-${ruleNumber}`)?.dataset.caution;
  return sentence ? [renderWarning(createElement("b", `Take care with rule ${ruleNumber}.`), ` ${sentence}`)] : [];
}

function renderFieldWarnings(notes) {
  return notes.flatMap((note, field) => {
    const name = createElement("b", `${program.columns[field].name}:`);
    return note ? [renderWarning(name, ` ${note}`)] : [];
  });
}

function renderSatisfiedConditions(rule, ruleNumber, values) {
  const fits = `Rule ${ruleNumber} fits`;
  if (rule.tests.length > 0) return [createElement("p", `${fits} because:`), renderConditions(rule.tests, values)];
  return [createElement("p", ruleNumber === 1 ? `${fits} every case.` : `${fits} because no earlier rule does.`)];
}

// Such as "200 × 1.344 (age) × 1.3 (smoker)".
function formatContributions(rule, values) {
  const fromTerms = rule.terms.map((term) => {
    const [field, coefficient, fill] = term;
    return [field, rule.base ? Math.exp(computeLogTerm(term, values)) : coefficient * (values[field] ?? fill)];
  });
  const fromLookups = rule.lookups.map((lookup) => [lookup.field, evaluateLookup(lookup, values)]);
  const parts = [...fromTerms, ...fromLookups].map(([field, number]) => {
    const sign = number < 0 ? "−" : "+";
    return `${rule.base ? "×" : sign} ${formatApproximate(Math.abs(number))} (${program.columns[field].name})`;
  });
  return [formatApproximate(rule.base ?? rule.intercept), ...parts].join(" ");
}

function renderEquation(rule, values) {
  if (!rule.terms) return [];
  const lines = createElement("ul", createElement("li", rule.text));
  if (rule.base || rule.lookups.length > 0) {
    lines.append(createElement("li", `In this case: ${formatContributions(rule, values)}`));
  }
  const unbounded = evaluateEquation(rule, values);
  const answer = clipToBounds(rule, unbounded);
  if (unbounded < answer || unbounded > answer) {
    lines.append(createElement("li", `Without that limit it would be ${formatApproximate(unbounded)}.`));
  }
  return [createElement("p", "The number comes from its equation:"), lines];
}

function renderFailedRules(earlierRules, values) {
  return earlierRules.flatMap((rule) => {
    const failed = rule.tests.filter((test) => !isSatisfied(test, values));
    return [createElement("p", `Rule ${rule.number} does not fit. It would if:`), renderConditions(failed, values)];
  });
}

// Updating the page

// The rule's number, the unrounded output and a deferral also go into data attributes, for programs that read the page.
function showResult(parts, { ruleNumber = "", answer = "", defers = false } = {}) {
  result.replaceChildren(...parts);
  result.dataset.rule = ruleNumber;
  result.dataset.answer = answer;
  result.dataset.defers = defers;
}

function showFieldNotes(notes) {
  for (const [index, field] of fields.entries()) {
    document.getElementById(`${field.id}-note`).textContent = notes[index];
    if (field.options) field.previousElementSibling.textContent = field.selectedOptions[0]?.text ?? "";
  }
}

function showCase() {
  const invalidIndex = fields.findIndex((field) => field.validity.badInput);
  if (invalidIndex >= 0) {
    showFieldNotes(fields.map((field) => (field.validity.badInput ? "Complete or clear this." : "")));
    showResult([createElement("strong", `Complete or clear ${program.columns[invalidIndex].name}.`)]);
    return;
  }
  const values = fields.map(readValue);
  const index = program.rules.findIndex((rule) => rule.tests.every((test) => isSatisfied(test, values)));
  const rule = program.rules[index];
  const notes = buildFieldNotes(values, rule);
  showFieldNotes(notes);
  if (!rule) {
    showResult([createElement("strong", "No rule fits."), ...renderFieldWarnings(notes), ...renderFailedRules(program.rules, values)]);
    return;
  }
  const ruleNumber = rule.number;
  const parts = [
    renderPrediction(rule, ruleNumber, values),
    ...renderFieldWarnings(notes),
    ...renderRuleWarning(ruleNumber),
    ...renderSatisfiedConditions(rule, ruleNumber, values),
    ...renderEquation(rule, values),
    ...renderFailedRules(program.rules.slice(0, index), values),
  ];
  showResult(parts, rule.defers ? { ruleNumber, defers: true } : { ruleNumber, answer: computeOutput(rule, values) });
}

// Leaving a field also counts as a change. A new result then would remove the link that the reader is clicking.
let renderedEntries = null;
function updateResult() {
  const entries = JSON.stringify(fields.map((field) => [field.value, field.validity.badInput]));
  if (entries !== renderedEntries) showCase();
  renderedEntries = entries;
}

// A date that is only half typed sends no input event, hence keyup.
for (const type of ["input", "change", "keyup"]) form.addEventListener(type, updateResult);
form.addEventListener("submit", (event) => event.preventDefault());
updateResult();
