"""The words for a street in the Latin alphabet, each list as a regex."""

from maf_pii.rules.rule import any_of

STREET = any_of(
    """street st str avenue ave road rd boulevard blvd lane ln drive highway hwy pkwy stravenue
    throughway trafficway turnpike"""
)
# These are everyday words as well, and count only with a capital.
CAPITAL_STREET = any_of(
    """Dr Av Way Court Ct Place Pl Terrace Ter Square Sq Circle Cir Crescent Cres Close Parkway
    Trail Trl Plaza Alley Loop Row Walk Mews Gardens Grove Hill Park Parade Quay Wharf Broadway
    Pike Expressway Freeway Crossing Cove Point Ridge Heights Rise View Green Run Path Pass
    Esplanade Circuit Vale Gate Bridge Estate Estates Commons Landing Manor Meadows Junction Valley
    Creek Hollow Bend Causeway Bypass Route Village Harbor Springs Marg Nagar
    Bayou Bluff Bluffs Brook Burg Canyon Cliffs Concourse Corners Coves Crest Crossroad Crossroads
    Dale Ferry Glen Glens Groves Harbors Haven Hills Inlet Isle Knoll Knolls Manors Meadow Motorway
    Orchard Overpass Parkways Pines Plains Prairie Ranch Rapids Ridges Shoal Shoals Shore Shores
    Skyway Spur Underpass Valleys Viaduct Ville Vista
    Aly Blf Byp Cswy Cv Cyn Expy Fwy Gdns Grv Holw Hts Jct Knl Lndg Mdws Mnr Plz Rdg Trce Tpke Vlg
    Vly Xing Terr Anx Brg Brk Crk Crst Gln Hbr Hvn Mtwy Rnch Skwy Smt Trfy Trwy Xrd"""
)
# The other suffixes of USPS Publication 28 also end the names of other things.
PLACE_SUFFIX = any_of(
    """Anex Annex Arcade Beach Bottom Brooks Burgs Camp Cape Circles Cliff Club Corner Courts Curve
    Dam Divide Fall Falls Flats Ford Fords Forest Forge Forges Fort Garden Greens Island Islands
    Junctions Lake Lakes Land Loaf Lodge Mall Mill Mills Mission Mount Mountain Mountains Neck Oval
    Parks Passage Pine Plain Radial Ramp Rapid River Roads Rue Spring Spurs Squares Station Streets
    Summit Trace Trailer Tunnel Villages Walks Wall Well Wells"""
)
THING_SUFFIX = any_of(
    """Branch Center Centers Common Course Drives Extension Extensions Field Fields Flat Fork Forks
    Gateway Key Keys Light Lights Lock Locks Points Port Ports Rest Stream Track Union Unions Views
    Ways"""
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
