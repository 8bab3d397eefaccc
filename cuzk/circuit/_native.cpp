#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "sums.hpp"
#include "synthesizer.hpp"

using namespace cuzk::circuit;

NB_MODULE(_native, m) {
  // Circuits are memoised for the life of the process, so some outlive the interpreter.
  nanobind::set_leak_warnings(false);
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  // An output that had to be converted would be a copy.
  const auto out = [](const char* name) { return nb::arg(name).noconvert(); };
  const nb::arg in;

  m.def("mark", mark, out("mask"), in, in, in, unlocked);
  m.def("first_unsatisfied", first_unsatisfied, unlocked);
  nb::class_<FieldIndex>(m, "FieldIndex").def(nb::init<const Words&>(), unlocked);
  nb::class_<Fingerprinter>(m, "Fingerprinter")
      .def(nb::init<const Scalars&, uint32_t>(), unlocked)
      .def("matrices", &Fingerprinter::matrices, in, in, in, in, in, in, out("out"), unlocked)
      .def("witness", &Fingerprinter::witness, in, in, in, in, out("out"), unlocked);
  nb::class_<Synthesizer>(m, "Synthesizer")
      .def(nb::init<const Words&, const std::vector<PlacedProgram>&,
                    const Array<const uint32_t, nb::shape<-1, 3>>&, const Words&>(),
           unlocked)
      .def_prop_ro("elements", &Synthesizer::elements)
      .def("run", &Synthesizer::run, in, in, out("bits"), out("elements"), nb::arg("threads"),
           nb::arg("portable"), unlocked);
}
