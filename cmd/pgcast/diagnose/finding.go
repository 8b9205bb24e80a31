// Package diagnose finds out what is wrong with an installation, and why a
// credential may or may not use a topic. It needs only a node's rights.
package diagnose

import (
	"fmt"
	"slices"
)

// Level is how much a finding matters.
type Level string

// The levels. Only a failure stops something from working.
const (
	OK      Level = "ok"
	Warning Level = "warning"
	Failure Level = "failure"
)

// Finding is one thing that was seen. Its texts may quote users' names and errors.
type Finding struct {
	// Code names the check or the cause, for programs.
	Code    string `json:"code"`
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	// Fix is set for every warning and failure.
	Fix string `json:"fix,omitempty"`
}

// Report is the result of [Explain] or [Doctor].
type Report struct {
	// OK is false if any finding is a failure.
	OK       bool      `json:"ok"`
	Findings []Finding `json:"findings"`
}

func report(findings []Finding) Report {
	return Report{!slices.ContainsFunc(findings, func(f Finding) bool { return f.Level == Failure }), findings}
}

func fine(format string, args ...any) Finding {
	return Finding{Level: OK, Summary: fmt.Sprintf(format, args...)}
}

func warning(format string, args ...any) Finding {
	return Finding{Level: Warning, Summary: fmt.Sprintf(format, args...)}
}

func failure(format string, args ...any) Finding {
	return Finding{Level: Failure, Summary: fmt.Sprintf(format, args...)}
}

func (f Finding) as(code string) Finding {
	f.Code = code
	return f
}

func (f Finding) fix(format string, args ...any) Finding {
	f.Fix = fmt.Sprintf(format, args...)
	return f
}
