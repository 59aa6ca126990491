"""Generators of synthetic knowledge graphs. Each has one structure of real ontologies, on which its target depends."""

import random

PREFIXES = """@prefix : <https://example.org/{0}#> .
@prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
@prefix xsd: <http://www.w3.org/2001/XMLSchema#> .
<https://example.org/{0}> a owl:Ontology . :Item a owl:Class .
"""
ITEM_COUNT = 40
BOOLEAN_TARGET_AXIOM = ":ok a owl:DatatypeProperty, owl:FunctionalProperty ; rdfs:range xsd:boolean ."


def format_target_value(is_positive):
    return f":ok {str(bool(is_positive)).lower()}"


def generate_classes(rng):
    yield BOOLEAN_TARGET_AXIOM
    yield ":Student a owl:Class ; rdfs:subClassOf :Item . :Worker a owl:Class ; rdfs:subClassOf :Item ."
    yield ":Pupil a owl:Class ; rdfs:subClassOf :Student . :Doctoral a owl:Class ; rdfs:subClassOf :Student ."
    for item in range(ITEM_COUNT):
        kind = rng.choice(["Pupil", "Doctoral", "Worker", "Item"])
        yield f":i{item} a :{kind} ; {format_target_value(kind in ('Pupil', 'Doctoral'))} ."


def generate_molecules(rng):
    """Yield items linked to atoms, some of which are blank nodes."""
    yield BOOLEAN_TARGET_AXIOM
    yield ":Carbon a owl:Class ; rdfs:subClassOf :Atom . :Carbon22 a owl:Class ; rdfs:subClassOf :Carbon ."
    yield ":Oxygen a owl:Class ; rdfs:subClassOf :Atom . :Atom a owl:Class . :hasAtom rdfs:range :Atom ."
    for item in range(ITEM_COUNT):
        atoms = rng.choices(["Carbon", "Carbon22", "Oxygen", "Oxygen"], k=rng.randint(0, 6))
        oxygen_count = atoms.count("Oxygen")
        yield f":i{item} a :Item ; {format_target_value(len(atoms) > oxygen_count >= 2)} ."
        for index, atom in enumerate(atoms):
            node = f"{'_' if index % 2 else ''}:a{item}x{index}"
            yield f":i{item} :hasAtom {node} . {node} a :{atom} ."


def generate_extremes(rng):
    yield BOOLEAN_TARGET_AXIOM
    for item in range(ITEM_COUNT):
        charges = [rng.choice([-0.5, 0.1, 0.25, 0.9]) for _ in range(rng.randint(0, 3))]
        tags = rng.sample(["red", "big", 'it\'s \\"new\\"'], rng.randint(0, 2))
        yield f":i{item} a :Item ; {format_target_value(max(charges, default=0) > 0.5 or 'red' in tags)} ."
        yield from (f':i{item} :tag "{tag}" .' for tag in tags)
        yield from (
            f":i{item} :part :p{item}x{index} . :p{item}x{index} :charge {charge} ."
            for index, charge in enumerate(charges)
        )


def generate_owners(rng):
    """Yield items whose target values are individuals. An owner, or an owner's age, may be missing."""
    yield ":risk a owl:ObjectProperty, owl:FunctionalProperty . :low owl:differentFrom :high ."
    people = {
        f":o{index}": (rng.choice([None, 20, 30, 50, 60]), rng.choice(["paris", "rome", "oslo"])) for index in range(14)
    }
    for owner, (age, city) in people.items():
        yield f"{owner} a :Person ; :city :{city} {'' if age is None else f'; :age {age}'} ."
    for item in range(ITEM_COUNT):
        owner = rng.choice([None, *people])
        age, city = people.get(owner, (None, None))
        risk = "low" if (age or 0) > 40 and city != "oslo" else "high"
        yield f":i{item} a :Item ; :risk :{risk} {f'; :owner {owner}' if owner else ''} ."


def _generate_dated_items(rng, values, datatype):
    yield BOOLEAN_TARGET_AXIOM
    for item in range(ITEM_COUNT):
        index = rng.randrange(len(values) + 1)
        value = f'; :made "{values[index]}"^^xsd:{datatype}' if index < len(values) else ""
        yield f":i{item} a :Item ; {format_target_value(index in (2, 3))} {value} ."


def generate_days(rng):
    return _generate_dated_items(rng, ["1969-12-31", "2020-02-28", "2020-02-29", "2020-03-01", "2020-03-02"], "date")


def generate_days_with_zones(rng):
    return _generate_dated_items(
        rng, ["1969-12-31Z", "2020-02-28-05:00", "2020-02-29", "2020-03-01+09:00", "2020-03-02Z"], "date"
    )


def generate_years(rng):
    return _generate_dated_items(rng, ["0800", "1989", "1990", "1991", "1992"], "gYear")


def generate_instants(rng):
    times = ["09:00:00Z", "12:00:00.9+02:00", "10:00:01Z", "04:30:02.5-05:30", "10:00:03Z"]
    return _generate_dated_items(rng, [f"2020-01-01T{time}" for time in times], "dateTime")


def generate_mixed_instants(rng):
    times = ["09:00:00", "12:00:00+02:00", "10:00:01", "10:00:02Z", "10:00:03"]
    return _generate_dated_items(rng, [f"2020-01-01T{time}" for time in times], "dateTime")


def generate_subclasses(rng):
    """Yield items whose target is their subclass, with label noise."""
    yield ":Good a owl:Class ; rdfs:subClassOf :Item ; owl:disjointWith :Bad ."
    yield ":Bad a owl:Class ; rdfs:subClassOf :Item ."
    for item in range(ITEM_COUNT):
        size = rng.choice([None, 1, 2, 8, 9])
        color = rng.choice(["red", "blue", "green", "grey"])
        is_good = (size or 0) > 5 and color in ("red", "blue")
        kind = "Good" if is_good != (item % 13 == 0) else "Bad"
        yield f':i{item} a :{kind} ; :colour "{color}"@en {"" if size is None else f"; :size {size}"} .'


def generate_prices(rng):
    yield ":price a owl:DatatypeProperty, owl:FunctionalProperty ; rdfs:range xsd:decimal ."
    for item in range(ITEM_COUNT):
        size = rng.randint(1, 9)
        yield f":i{item} a :Item ; :size {size} ; :price {size * 1.5 + rng.random():.2f} ."


def generate_trends(rng):
    """Yield prices that are linear in a year and in a linked individual's age."""
    for item in range(ITEM_COUNT):
        year = rng.randint(1991, 2018)
        age = rng.randint(20, 60)
        yield f':i{item} a :Item ; :made "{year}"^^xsd:gYear ; :price {year - 1990 + age / 2}e0 .'
        yield f":i{item} :owner :o{item} . :o{item} :age {age} ." if item % 9 else ""


def generate_defined(rng):
    """Yield items that only a reasoner classifies as parents, by a definition and an inverse property."""
    yield BOOLEAN_TARGET_AXIOM
    yield ":hasChild a owl:ObjectProperty . :hasParent a owl:ObjectProperty ; owl:inverseOf :hasChild ."
    yield ":Parent a owl:Class ; owl:equivalentClass"
    yield "[ a owl:Restriction ; owl:onProperty :hasChild ; owl:someValuesFrom :Kid ] ."
    yield ":Kid a owl:Class . :Approved a owl:Class ; owl:equivalentClass"
    yield "[ a owl:Restriction ; owl:onProperty :ok ; owl:hasValue true ] ."
    for item in range(ITEM_COUNT):
        is_parent = rng.random() < 0.5
        yield f":i{item} a :Item ; {format_target_value(is_parent)} ."
        yield f":k{item} a :Kid ; :hasParent :i{item} ." if is_parent else ""


def get_graph_name(generator):
    return generator.__name__.removeprefix("generate_")


def write_graph(generator, directory, seed=0):
    name = get_graph_name(generator)
    path = directory / f"{name}.ttl"
    path.write_text(PREFIXES.format(name) + "\n".join(generator(random.Random(seed))), "utf-8")
    return path
