from cuzk.settings import EngineSettings as EngineSettings
