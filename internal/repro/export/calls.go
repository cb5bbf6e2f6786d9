package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"verbstress/internal/calls"
	"verbstress/internal/engine/plan"
	"verbstress/results"
	"verbstress/scenarios"
)

// callWriter is what the generator keeps for single calls.
type callWriter struct {
	script    *plan.Script
	forms     []*calls.Form
	variables map[calls.Object]*variable
	inOrder   []*variable
	// factsUsed holds the members of the program's `known`. They are stored only if an earlier pass found a use.
	factsUsed map[string]bool
	// undo holds the statements that detach each link's QPs from their groups.
	undo                      map[string][]string
	awaitsCQEvents            bool
	mostCompletions           uint64
	longestWait, threadsInUse uint64
}

func newCallWriter(steps []scenarios.Step, factsUsed map[string]bool) callWriter {
	w := callWriter{
		script: plan.NewScript(steps), variables: map[calls.Object]*variable{}, factsUsed: map[string]bool{},
		undo: map[string][]string{},
	}
	maps.Copy(w.factsUsed, factsUsed)
	scenarios.Walk(steps, func(step *scenarios.Step) {
		plan.EachCall(step, func(_ scenarios.Side, c *scenarios.Call) {
			w.awaitsCQEvents = w.awaitsCQEvents || c.Verb == "get_cq_event" && cmp.Or(c.CQ, calls.LinksOwn) == calls.LinksOwn
		})
	})
	return w
}

// aside returns what a function writes, at some depth, and leaves it out of the body.
func (g *generator) aside(depth int, write func() error) (string, error) {
	body, outer := g.body.String(), g.depth
	g.body.Reset()
	g.depth = depth
	err := write()
	text := g.body.String()
	g.body.Reset()
	g.body.WriteString(body)
	g.depth = outer
	return text, err
}

// singleCalls writes a calls step. Where two sides make the same calls, it writes them once.
func (g *generator) singleCalls(path string, step *scenarios.Calls) error {
	var texts []string
	for _, side := range step.Sides() {
		text, err := g.aside(g.depth+1, func() error { return g.threads(path, side, step.For(side)) })
		if err != nil {
			return err
		}
		texts = append(texts, text)
	}
	if len(g.sides) == 2 && len(texts) == 2 && texts[0] == texts[1] {
		g.body.WriteString(strings.ReplaceAll("\n"+texts[0], "\n\t", "\n")[1:])
	} else {
		for i, side := range step.Sides() {
			g.line("if (side == %s) {\n%s%s}", cSide(side), texts[i], g.indent())
		}
	}
	if g.has("straight") {
		g.line("barrier();")
	} else {
		g.line("share_known();")
	}
	return nil
}

func (g *generator) threads(path string, side scenarios.Side, list []scenarios.Call) error {
	threads := map[int][]scenarios.Call{}
	for _, c := range list {
		threads[max(c.Thread, 1)] = append(threads[max(c.Thread, 1)], c)
	}
	write := func(list []scenarios.Call) error {
		for _, c := range list {
			if err := g.singleCall(path, side, c); err != nil {
				return err
			}
		}
		return nil
	}
	if len(threads) == 1 {
		return write(list)
	}
	g.need("threads")
	var names []string
	for _, thread := range slices.Sorted(maps.Keys(threads)) {
		text, err := g.aside(1, func() error { return write(threads[thread]) })
		if err != nil {
			return err
		}
		g.threadsInUse++
		names = append(names, fmt.Sprint("thread_", g.threadsInUse))
		g.parts["threadFunctions"] += fmt.Sprintf("\nstatic void %s(void)\n{\n%s}\n", names[len(names)-1], text)
	}
	g.statement(fmt.Sprintf("side_by_side(%d, (void (*[])(void)){%s});", len(names), strings.Join(names, ", ")))
	return nil
}

// statement writes one that may be too long for a line.
func (g *generator) statement(text string) {
	g.body.WriteString(g.indent() + strings.TrimLeft(wrap(g.indent()+"\t", strings.Fields(text)), "\t") + "\n")
}

// guarded writes `if (condition)` before what inside writes, unless that is nothing or there is no condition.
func (g *generator) guarded(head string, inside func()) {
	if head == "" {
		inside()
		return
	}
	text, _ := g.aside(g.depth+1, func() error {
		inside()
		return nil
	})
	g.statement(head + " {")
	g.line("%s%s}", strings.TrimPrefix(text, g.indent()), g.indent())
}

func (g *generator) singleCall(path string, side scenarios.Side, c scenarios.Call) error {
	s, err := g.script.Statement(side, c)
	if err != nil {
		return err
	}
	form := calls.ByID(s.Form)
	g.forms = append(g.forms, form)
	if len(c.Expect) > 0 && (g.goesPast(path) || g.judged.Verdict != results.VerdictReproduced && g.failure != nil) {
		s.Allow = allowedBy(c.Expect)
	}
	if c.Because != "" {
		g.comment("The rule is that %s.", strings.TrimSuffix(c.Because, "."))
	}
	if (s.Silences() || s.Revives()) && g.has("traffic") {
		g.line("%s.silent = %v;", g.link(s.Link), s.Silences())
	}
	var needed []string
	s.EachOperand(func(o *calls.Operand) {
		if o.Of == nil || g.variableOf(*o.Of) == nil || !g.variableOf(*o.Of).doubtful {
			return
		}
		if there := g.operand(side, s, "", &calls.Operand{Of: o.Of, Fact: o.Fact}); !slices.Contains(needed, there) &&
			(o.Fact != calls.Address || o.Of.Kind != calls.MW) {
			needed = append(needed, there)
		}
	})
	head := strings.Join(needed, " && ")
	if s.Times > 1 {
		head = fmt.Sprintf("for (int i = 0; %s; i++)", strings.TrimSuffix(fmt.Sprintf("i < %d && %s", s.Times, head), " && "))
	} else if head != "" {
		head = "if (" + head + ")"
	}
	g.guarded(head, func() { g.judgedCall(side, s, form) })
	return nil
}

func allowedBy(expected []scenarios.Outcome) (allowed calls.Allowed) {
	for _, o := range expected {
		switch {
		case o.Status != nil:
			allowed = append(allowed, o.Status.String())
		case o.Kind == scenarios.KindStall:
			allowed = append(allowed, calls.Success, calls.Stall)
		default:
			allowed = append(allowed, cmp.Or(o.Errno, calls.AnyError))
		}
	}
	return allowed
}

// judgedCall writes the call, and what follows from its success.
func (g *generator) judgedCall(side scenarios.Side, s calls.Statement, form *calls.Form) {
	text := func(slot string) string {
		if slot == "it" {
			return g.handle(*s.Subject)
		}
		return g.operand(side, s, slot, s.Operands[slot])
	}
	expression, mayFail := calls.Fill(form.C, text), len(s.Allow) > 0
	// The program compares its failure with the recorded one, which is named after the function and not our helper.
	if helped := !strings.Contains(form.C, form.Function()+"("); helped && !g.has("straight") && canBeRefused(form) {
		g.need("helpers")
		expression = fmt.Sprintf("AS(%q, %s)", form.Function(), expression)
	}
	var after []string
	for _, fact := range form.Learns {
		if v := g.variableOf(*s.Subject); v != nil && g.factsUsed[v.name+"_"+string(fact.Of)] {
			after = append(after, fmt.Sprintf("mine.%s_%s = %s;", v.name, fact.Of, calls.Fill(fact.C, text)))
		}
	}
	for _, answer := range form.Answers {
		if wanted := s.Wanted[answer.Of]; wanted != nil {
			g.need("answers")
			after = append(after, fmt.Sprintf("ANSWER(%q, %s == %s);", answer.Of, answer.C, g.operand(side, s, "", wanted)))
		}
	}
	switch {
	case form.Makes != "":
		expression = fmt.Sprintf("MADE(%s = %s)", g.receiver(s, mayFail), expression)
	case form.Destroys:
		after = append(after, g.handle(*s.Subject)+" = NULL;")
		if v := g.variableOf(*s.Subject); v != nil {
			v.doubtful = v.doubtful || mayFail || s.Subject.Name == ""
			v.live = v.live && (mayFail || s.Subject.Name == "")
		}
	case form.Undo != "":
		g.undo[s.Link] = append(g.undo[s.Link], fmt.Sprintf("if (side == %s && %s) %s;", cSide(side), text(form.Subject),
			calls.Fill(calls.Find(form.Undo, "", "").C, text)))
	}
	switch allowed := allowedInC(s.Allow, form); {
	case form.Returns == calls.WrongOffset && s.Allow.Has(calls.AnyError):
	case form.Returns == calls.WrongOffset:
		g.need("checks")
		expression = "CHECK(" + expression + ")"
	case form.Returns == calls.Completions:
		g.mostCompletions = max(g.mostCompletions, s.Operands["count"].Number, 1)
		expression = fmt.Sprintf("POLL(%s, %d, %s)", expression, s.Operands["count"].Number, allowed)
	case mayFail:
		expression = fmt.Sprintf("EXPECT(%s, %s)", expression, allowed)
	default:
		expression = "MUST(" + expression + ")"
	}
	head := "if (" + expression + ")"
	if !mayFail || len(after) == 0 {
		head, after = "", append([]string{expression + ";"}, after...)
	}
	g.guarded(head, func() {
		for _, statement := range after {
			g.statement(statement)
		}
	})
}

// canBeRefused says whether the call can end with an errno.
func canBeRefused(form *calls.Form) bool {
	return form.Returns != calls.WrongOffset && form.Returns != calls.Completions && form.Verb != "fill"
}

// receiver is the variable for a new object. It first saves any object that the variable may still hold.
func (g *generator) receiver(s calls.Statement, mayFail bool) string {
	v := g.variableOf(*s.Subject)
	if s.Subject.Name != "" && (v.live || s.Times > 1 || g.loops > 0) {
		g.need("earlier")
		g.line("push(&%s_earlier, %[1]s);", v.name)
		v.stacked = true
	}
	v.live, v.doubtful = true, v.doubtful && s.Subject.Name != "" || mayFail
	return v.name
}

func allowedInC(allowed calls.Allowed, form *calls.Form) string {
	var list []string
	for result, name := range map[string]string{calls.Success: "0", calls.AnyError: "ANY_ERROR", calls.Stall: "TOO_FEW"} {
		if allowed.Has(result) {
			list = append(list, name)
		}
	}
	slices.Sort(list)
	for _, result := range allowed {
		if strings.HasPrefix(result, "IBV_WC_") && form.Returns == calls.Completions ||
			strings.HasPrefix(result, "E") && form.Returns != calls.Completions {
			list = append(list, result)
		}
	}
	return cmp.Or(strings.Join(list, ", "), "END")
}

// operand is empty for one that is not given.
func (g *generator) operand(side scenarios.Side, s calls.Statement, slot string, o *calls.Operand) string {
	switch {
	case o == nil:
		return ""
	case slot == "sg_list":
		var pieces []string
		for _, sge := range o.SGEs {
			pieces = append(pieces, fmt.Sprintf("{%s, %d, %s}", g.operand(side, s, "", sge.Address), sge.Length,
				g.operand(side, s, "", sge.LKey)))
		}
		if len(pieces) == 0 {
			return ""
		}
		return "(struct ibv_sge[]){" + strings.Join(pieces, ", ") + "}"
	case o.NewMemory > 0:
		g.need("maps")
		return plus(fmt.Sprintf("new_memory(%d)", o.NewMemory), o.Number)
	case o.Of != nil && o.Fact == "":
		return g.handle(*o.Of)
	case o.Of != nil && (o.Fact == calls.RKey || o.Fact == calls.LKey) && o.Number != 0:
		g.need("keyPlus")
		return fmt.Sprintf("key_plus(%s, %d)", g.fact(side, *o.Of, o.Fact), int64(o.Number))
	case o.Of != nil && slot == "memory":
		return "(void *)(" + plus(g.fact(side, *o.Of, o.Fact), o.Number) + ")"
	case o.Of != nil && slot == "address" && o.Number != 0:
		return "(" + plus(g.fact(side, *o.Of, o.Fact), o.Number) + ")"
	case o.Of != nil:
		return plus(g.fact(side, *o.Of, o.Fact), o.Number)
	case o.OfPath && g.has("straight"):
		return "path." + o.Spelled
	case o.OfPath:
		return g.link(s.Link) + ".set.attr." + o.Spelled
	case o.Spelled != "":
		return o.Spelled
	case o.GID != nil:
		return "(union ibv_gid){.raw = " + strings.TrimPrefix(fmt.Sprintf("%#v", o.GID[:]), "[]byte") + "}"
	case slot == "wait":
		g.longestWait = max(g.longestWait, o.Number)
	}
	return strconv.FormatInt(int64(o.Number), 10)
}

func plus(base string, offset uint64) string {
	switch signed := int64(offset); {
	case signed > 0:
		return fmt.Sprint(base, " + ", signed)
	case signed < 0:
		return fmt.Sprint(base, " - ", -signed)
	}
	return base
}

// declareCalls fills in what the templates need for single calls.
func (g *generator) declareCalls() {
	uses := func(piece string) bool {
		return slices.ContainsFunc(g.forms, func(f *calls.Form) bool { return slices.Contains(f.Uses, piece) })
	}
	g.declareObjects()
	g.needIf(uses("await_async_event"), "takesEvents")
	g.needIf(uses("fork_idle_child"), "forks")
	g.needIf(g.awaitsCQEvents, "events")
	g.parts["callSupport"], g.parts["longestWait"] = calls.Support(g.forms), fmt.Sprint(g.longestWait/1000)
	if g.mostCompletions > 0 {
		g.parts["polls"] = fmt.Sprint(g.mostCompletions)
	}
	isAsync := g.failure != nil && g.failure.Kind == scenarios.KindAsync
	g.needIf(isAsync || g.has("takesEvents") || g.has("kernel"), "readsEvents")
	if isAsync {
		g.parts["recordedEvent"] = g.failure.Event.String()
	}
	server := g.sides[1-min(slices.Index(g.sides, g.client()), 1)]
	g.parts["server"], g.parts["serverName"] = cSide(server), cString(string(server))
	g.parts["clientName"] = cString(string(g.client()))
	var harmless []string
	for _, event := range plan.HarmlessEvents(g.Record.Scenario.Steps) {
		if !isAsync || event != *g.failure.Event {
			harmless = append(harmless, "type == "+event.String())
		}
	}
	g.parts["harmless"] = strings.Join(harmless, " ||\n\t\t\t ")
}
