policy: CnnPolicy
