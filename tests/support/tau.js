// Consults a file in Tau Prolog, with none of its modules, and runs one goal. Errors and warnings go to stderr.
const [file, goal] = process.argv.slice(2);
const session = require("tau-prolog").create();
const reportError = (term) => console.error(term.toString());
const solve = () => session.answer({ success() {}, fail: () => reportError("failed"), error: reportError });

session.consult(require("fs").readFileSync(file, "utf8"), {
  file: false,
  url: false,
  script: false,
  html: false,
  success() {
    session.get_warnings().forEach(reportError);
    session.query(goal, { success: solve, error: reportError });
  },
  error: reportError,
});
