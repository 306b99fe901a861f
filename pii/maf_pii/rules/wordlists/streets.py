"""The words for a street in the Latin alphabet, each list as a regex."""

from maf_pii.rules.rule import any_of

STREET = any_of("street st str avenue ave road rd boulevard blvd lane ln drive highway hwy pkwy")
# These are everyday words as well, and count only with a capital.
CAPITAL_STREET = any_of(
    """Dr Av Way Court Ct Place Pl Terrace Ter Square Sq Circle Cir Crescent Cres Close Parkway
    Trail Trl Plaza Alley Loop Row Walk Mews Gardens Grove Hill Park Parade Quay Wharf Broadway
    Pike Turnpike Expressway Freeway Crossing Cove Point Ridge Heights Rise View Green Run Path Pass
    Esplanade Circuit Vale Gate Bridge Estate Estates Commons Landing Manor Meadows Junction Valley
    Creek Hollow Bend Causeway Bypass Route Village Harbor Springs Marg Nagar
    Bayou Bluff Bluffs Brook Burg Canyon Cliffs Concourse Corners Coves Crest Crossroad Crossroads
    Dale Ferry Glen Glens Groves Harbors Haven Hills Inlet Isle Knoll Knolls Manors Meadow Motorway
    Orchard Overpass Parkways Pines Plains Prairie Ranch Rapids Ridges Shoal Shoals Shore Shores
    Skyway Spur Stravenue Throughway Trafficway Underpass Valleys Viaduct Ville Vista
    Aly Blf Byp Cswy Cv Cyn Expy Fwy Gdns Grv Holw Hts Jct Knl Lndg Mdws Mnr Plz Rdg Trce Tpke Vlg
    Vly Xing"""
)
# The other suffixes of USPS Publication 28 also end the names of things, as in "2 Primary Keys".
DOUBTFUL_STREET = any_of(
    """Annex Anex Arcade Beach Bottom Branch Brooks Burgs Camp Cape Center Centers Circles
    Cliff Club Common Corner Course Courts Curve Dam Divide Drives Extension Extensions Fall Falls
    Field Fields Flat Flats Ford Fords Forest Forge Forges Fork Forks Fort Garden Gateway Greens
    Island Islands
    Junctions Key Keys Lake Lakes Land Light Lights Loaf Lock Locks Lodge Mall Mill Mills Mission
    Mount Mountain Mountains Neck Oval Parks Passage Pine Plain Points Port Ports Radial Ramp Rapid
    Rest River Roads Rue Spring Spurs Squares Station Stream Streets Summit Trace Track Trailer
    Tunnel Union Unions Views Villages Walks Wall Ways Well Wells"""
)
LOWER_CASE_STREET = any_of("terrace crescent parkway mews plaza court place square circle close")
LEADING_STREET = any_of(
    """rue avenue av avda avenida boulevard bd chemin allée impasse quai route place calle c/
    carrer carrera camino paseo plaza ronda rua travessa alameda praça estrada largo rodovia via
    viale vicolo piazza piazzale corso strada ul ulica aleja al jalan jl náměstí ул улица οδός
    λεωφόρος"""
)
STREET_ENDING = any_of(
    """straße strasse str weg gasse platz allee damm ufer ring straat laan plein gracht kade dijk
    singel gatan gata vägen väg gränd vej gade stræde veien vegen vei katu tie kuja polku braut
    vegur stræti"""
)
TRAILING_STREET = any_of(
    "u utca út útja tér körút krt rkp gate vei vej allé väg gata straße strasse str weg platz "
    "allee cad caddesi sok sokak tee terrasse plass torg torget utcája köz sor ulice cesta iela"
)
