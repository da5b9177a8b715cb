from workers.training.machine.processor import name_in


def arm(*cores, features="fp asimd", model=""):
    return "\n".join(
        f"processor\t: {number}\n{model}BogoMIPS\t: 50.00\nFeatures\t: {features}\n"
        f"CPU implementer\t: {maker}\nCPU architecture: 8\nCPU part\t: {part}\n"
        for number, (maker, part) in enumerate(cores)
    )


def test_an_x86_processor_keeps_its_model_name():
    assert name_in("model\t\t: 2\nmodel name\t: AMD EPYC 9R45 \n" * 2) == "AMD EPYC 9R45"


def test_arm_processors_are_told_apart():
    generic = "model name\t: ARMv8 Processor rev 1 (v8l)\n"
    machines = [
        arm(("0x41", "0xd0c")),
        arm(("0x41", "0xd4f")),
        arm(("0xc0", "0xac3")),
        arm(("0x41", "0xd05"), ("0x41", "0xd0b"), model=generic),
        arm(("0x41", "0xd0b"), model=generic),
        arm(("0x61", "0x000")),
        arm(("0x61", "0x000"), features="fp asimd i8mm bf16"),
    ]
    assert len(set(map(name_in, machines))) == len(machines)
    assert name_in(arm(*[("0x41", "0xd0c")] * 64)) == name_in(machines[0])
